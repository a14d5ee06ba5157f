"""Numbers of steps that both schedulers, and whoever reads their steps, agree on."""

#: By default: the steps of each timed pass, and the steps before them.
RUNS = 20
WARMUP = 3
#: Data workers get ahead while the profiler is being emptied, and use up that lead in about this many steps.
DRAINING_STEPS = 8
FEWEST_RUNS = 3
