# MIND's keys: walking, sidestepping and looking.
kind: multi_hot
names: [forward, back, left, right, look_up, look_down, look_left, look_right]
opposites: [[forward, back], [left, right], [look_up, look_down], [look_left, look_right]]
exclusive: [[forward, back], [left, right], [look_up, look_down], [look_left, look_right]]
leftwards: [left, look_left]
loop: [look_left]
