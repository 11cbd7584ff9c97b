-- Reads the table `wanted`. The series that each of its runs has left out by name.
SELECT line_no, col
FROM left_out JOIN runs USING (run_id) JOIN wanted USING (run_no)
JOIN series USING (project, suite, recorded_name)
