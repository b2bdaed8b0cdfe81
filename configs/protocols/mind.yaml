# MIND's memory test, by the replay error: each clip's marked past is given, and its marked future is scored.
# The three numbers are only upper limits. Lower them to spend less time and memory.
replay: {marked: true, drift: 0}
episodes: 100000
context: 10000
length: 10000
