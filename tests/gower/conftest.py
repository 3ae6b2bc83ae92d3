import pytest

from simnet_dist.compute.executor import ThreadExecutor
from simnet_dist.gower.fitting import fit_table
from simnet_dist.stages.job import Job, write_schema

# Tiles of 64 rows.
SMALL_TASKS = 32 * 64**2


@pytest.fixture
def job_for(tmp_path):
    """Makes a job whose folder holds an ingested table."""
    with ThreadExecutor(1, task_memory=SMALL_TASKS) as executor:

        def make(frame, declared, stage):
            job = Job(str(tmp_path / "run"), stage, executor)
            table = fit_table(frame, declared, executor, url=job.url("table.zarr"))
            write_schema(job.url("work", "ingest"), table.schema)
            return job

        yield make
