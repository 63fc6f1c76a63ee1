from time_chart_tool.cli.script import run_stage
from time_chart_tool.pipeline.report import write_run_page

run_stage(write_run_page)
