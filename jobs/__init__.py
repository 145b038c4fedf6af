"""What a job is, and the processes that run one."""
