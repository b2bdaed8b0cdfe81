# The actions recorded after each held-out start, then their inverses in reverse order.
out: recorded
length: 8
