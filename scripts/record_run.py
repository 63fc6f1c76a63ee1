from time_chart_tool.cli.script import run_stage
from time_chart_tool.pipeline.series.stage import record_run

run_stage(record_run)
