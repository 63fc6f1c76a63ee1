# Runs the example. docs/workflow.md lists every key, and `time-chart-tool init` writes a config of your own.
results: results
on_bad_trace: warn
runs:
  baseline: {traces: examples/traces/baseline}
  slow_loader: {traces: examples/traces/slow_loader}
comparisons:
  loader: {runs: [baseline, slow_loader], aggregation: [name]}
