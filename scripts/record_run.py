from time_chart_tool.pipeline.series.stage import record_run

from time_chart_tool.cli.script import run_stage

run_stage(record_run)
