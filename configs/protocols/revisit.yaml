# No loop: recorded play comes back to a view that has left the context, and its last frame is compared with the recorded one.
revisit: true
context: 48
length: 16
