from time_chart_tool.cli.script import run_stage
from time_chart_tool.pipeline.scaling import scaling_stage

run_stage(scaling_stage)
