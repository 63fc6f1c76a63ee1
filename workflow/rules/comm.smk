"""Matches each run's collectives, solves its clocks, and writes the comm workbooks."""


rule calibrate:
    input:
        ".work/runs/{run}/job.json",
    output:
        multiext(".work/runs/{run}/", "collectives.parquet", "clocks.parquet", "steps.parquet", "calibration.json"),
    log:
        "logs/{run}/calibrate.log",
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: script("calibrate", work=f".work/runs/{wildcards.run}", dask=CONFIG.dask),
    shell:
        "{params.command} log={log:q}"
