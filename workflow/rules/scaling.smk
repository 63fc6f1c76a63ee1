# Judges multi-card runs against a single card and a collective benchmark.

import dataclasses

from time_chart_tool.store.fingerprint import digest


def scaled_runs(wildcards):
    return CONFIG.scaling[wildcards.name].used_runs


def settle_benchmarks(settings):
    """Read them now, so that a faulty one stops the workflow before any job, and a changed one reruns its study."""
    from time_chart_tool.ingest.benchmark import read_benchmark

    paths = [Path(START_FOLDER, Path(path).expanduser()) for path in settings.benchmark]
    points = [read_benchmark(path, settings.latency_unit) for path in paths]
    return dataclasses.replace(settings, benchmark=tuple(map(str, paths))), digest(points)


try:
    STUDIES = {name: settle_benchmarks(settings) for name, settings in CONFIG.scaling.items()}
except TimeChartError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(error.exit_status)


rule scaling:
    input:
        lambda wildcards: expand(".work/runs/{run}/calibration.json", run=scaled_runs(wildcards)),
    output:
        multiext("scaling/{name}/scaling", ".json", ".xlsx", ".html"),
    log:
        "logs/scaling/{name}.log",
    conda:
        ENVIRONMENT
    threads: threads_for("scan", scaled_runs)
    resources:
        mem_mb=memory_for("scan", scaled_runs),
        runtime=minutes_for("scan", scaled_runs),
    params:
        benchmarks=lambda wildcards: STUDIES[wildcards.name][1],
        command=lambda wildcards: script(
            "scaling",
            settings=STUDIES[wildcards.name][0],
            runs_work=".work/runs",
            output_dir=f"scaling/{wildcards.name}",
        ),
    shell:
        "{params.command} threads={threads} log={log:q}"


TARGETS += expand(rules.scaling.output, name=CONFIG.scaling)
