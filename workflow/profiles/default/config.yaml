# The default scheduler solves a linear program for each round of jobs, which costs more than it saves here.
scheduler: greedy
rerun-incomplete: true
# One run's failure does not hold back the others.
keep-going: true
# The Snakefile holds a lock of its own, which a crash releases.
nolock: true
