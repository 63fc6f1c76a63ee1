# Matches each run's collectives, solves its clocks, and writes the comm workbooks.


rule calibrate:
    input:
        ".work/runs/{run}/job.json",
    output:
        multiext(".work/runs/{run}/", "collectives.parquet", "clocks.parquet", "steps.parquet", "calibration.json"),
    log:
        "logs/{run}/calibrate.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=memory_for("tables"),
        runtime=minutes_for("tables"),
    params:
        command=lambda wildcards: script("calibrate", work=f".work/runs/{wildcards.run}", dask=CONFIG.dask),
    shell:
        "{params.command} log={log:q}"


rule comm:
    input:
        rules.calibrate.input,
        rules.calibrate.output,
    output:
        [
            report(f"runs/{{run}}/{file}", category="Runs", subcategory="{run}", labels={"file": file})
            for file in ("comm_raw_data.xlsx", "comm_statistics.xlsx")
        ],
        # Lists the deep workbooks too, whose names depend on the data.
        ".work/runs/{run}/comm.json",
    log:
        "logs/{run}/comm.log",
    conda:
        ENVIRONMENT
    resources:
        mem_mb=memory_for("tables"),
        runtime=minutes_for("tables"),
    params:
        command=lambda wildcards: script(
            "comm",
            work=f".work/runs/{wildcards.run}",
            output_dir=f"runs/{wildcards.run}",
            settings=CONFIG.comm,
            dask=CONFIG.dask,
        ),
    shell:
        "{params.command} threads={threads} log={log:q}"


TARGETS += expand(rules.comm.output, run=RUNS)
