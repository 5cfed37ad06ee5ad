"""What if: records the workload that job history leaves out, and replays a period under other settings."""
