# Judges each run: time budgets, stragglers, their causes and their cost.


rule diagnose_run:
    input:
        ".work/runs/{run}/job.json",
        multiext(".work/runs/{run}/", "collectives.parquet", "clocks.parquet", "steps.parquet", "calibration.json"),
    output:
        report("runs/{run}/summary.json", category="Runs", subcategory="{run}", labels={"file": "summary.json"}),
        "runs/{run}/budgets.parquet",
        multiext(".work/runs/{run}/", "summary.json", "budgets.parquet", "op_totals.parquet", "slow_tail.parquet"),
    log:
        "logs/{run}/diagnose.log",
    conda:
        ENVIRONMENT
    threads: threads_for("scan")
    resources:
        mem_mb=memory_for("scan"),
        runtime=minutes_for("scan"),
    params:
        command=lambda wildcards: script(
            "diagnose", work=f".work/runs/{wildcards.run}", output_dir=f"runs/{wildcards.run}"
        ),
    shell:
        "{params.command} max_workers={threads} log={log:q}"


TARGETS += expand(["runs/{run}/summary.json", "runs/{run}/budgets.parquet"], run=RUNS)
