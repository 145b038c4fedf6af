"""1,000 jobs, 20 racing protocol clients, 50 pollers, two service processes, both databases.

python -m benchmarks.racing
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.postgres import running_postgres
from tests.support.racing import race, service_processes

JOBS = 1000


def main():
    with running_postgres() as postgres, postgres.database() as postgres_url:
        for name, url in (("SQLite", None), ("PostgreSQL", postgres_url)):
            with TemporaryDirectory() as folder, service_processes(Path(folder), url) as clients:
                start = time.monotonic()
                polls = race(clients, jobs=JOBS, workers=20, pollers=50)
                seconds = time.monotonic() - start
            print(f"{name}: {JOBS} jobs handed out once; {polls} polls, no error; {seconds:.0f} s")


if __name__ == "__main__":
    main()
