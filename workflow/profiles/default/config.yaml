# The default scheduler solves a linear program for each round of jobs, which costs more than it saves here.
scheduler: greedy
rerun-incomplete: true
