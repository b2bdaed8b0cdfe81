# LoopNav's 24 values, as its authors' DIAMOND takes them. Bin 5 is no turn, and bins 0 and 10 are ∓0.1 radians.
kind: multi_hot
names: [forward, jump,
  yaw_0, yaw_1, yaw_2, yaw_3, yaw_4, yaw_5, yaw_6, yaw_7, yaw_8, yaw_9, yaw_10,
  pitch_0, pitch_1, pitch_2, pitch_3, pitch_4, pitch_5, pitch_6, pitch_7, pitch_8, pitch_9, pitch_10]
idle: [yaw_5, pitch_5]
loop: [yaw_10]
leftwards: [yaw_6, yaw_7, yaw_8, yaw_9, yaw_10]
exclusive:
  - [yaw_0, yaw_1, yaw_2, yaw_3, yaw_4, yaw_5, yaw_6, yaw_7, yaw_8, yaw_9, yaw_10]
  - [pitch_0, pitch_1, pitch_2, pitch_3, pitch_4, pitch_5, pitch_6, pitch_7, pitch_8, pitch_9, pitch_10]
opposites: [[yaw_0, yaw_10], [yaw_1, yaw_9], [yaw_2, yaw_8], [yaw_3, yaw_7], [yaw_4, yaw_6],
  [pitch_0, pitch_10], [pitch_1, pitch_9], [pitch_2, pitch_8], [pitch_3, pitch_7], [pitch_4, pitch_6]]
