# Real PostgreSQL, Redis, SeaweedFS and Mailpit, for a machine that cannot pull their images.
# The context holds the programs `weed` and `mailpit`, and start-postgres.
ARG BASE_IMAGE
FROM ${BASE_IMAGE} AS services
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        postgresql redis-server wget \
    && rm -rf /var/lib/apt/lists/* /var/lib/postgresql/*
COPY weed start-postgres /usr/local/bin/
COPY mailpit /mailpit

FROM services AS postgres
USER postgres
CMD ["sh", "/usr/local/bin/start-postgres"]

FROM services AS mail
CMD ["/mailpit"]
