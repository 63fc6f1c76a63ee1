# Fans out over the traces, and settles each run's ranks and steps.


rule extract:
    output:
        manifest=plan.manifest_path("{run}", "{shard}"),
    log:
        "logs/{run}/extract_{shard}.log",
    conda:
        ENVIRONMENT
    threads: threads_for("parse")
    resources:
        mem_mb=memory_for("parse"),
        runtime=minutes_for("parse"),
    params:
        command=lambda wildcards: script(
            "extract",
            members=PLANS[wildcards.run].shards[wildcards.shard].members,
            store=Path(CONFIG.results, plan.STORE),
            reading=CONFIG.reading,
        ),
    shell:
        "{params.command} threads={threads} manifest={output.manifest:q} log={log:q}"


rule assemble_job:
    input:
        manifests,
    output:
        ".work/runs/{run}/job.json",
    log:
        "logs/{run}/assemble_job.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        command=lambda wildcards: script(
            "assemble_job",
            manifests=manifests(wildcards),
            notes=RUNS[wildcards.run].notes,
            on_bad_trace=CONFIG.on_bad_trace,
            work=f".work/runs/{wildcards.run}",
        ),
    shell:
        "{params.command} log={log:q}"


# As targets, manifests are rebuilt when absent even if everything after them is up to date.
TARGETS += [plan.manifest_path(run, shard) for run in PLANS for shard in PLANS[run].shards]
TARGETS += expand(".work/runs/{run}/job.json", run=RUNS)
