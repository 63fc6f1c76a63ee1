from time_chart_tool.cli.script import run_stage
from time_chart_tool.pipeline.series.judging import judge_series

run_stage(judge_series)
