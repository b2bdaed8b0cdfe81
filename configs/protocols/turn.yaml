# The paper's loop: the action space's own loop action N times, then its inverse N times.
length: 16
