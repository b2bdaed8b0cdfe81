# WorldMem's Minecraft: the 25 actions of `vpt`, with a camera that turns by 15° at a time.
kind: multi_hot
names: [inventory, escape,
  hotbar_1, hotbar_2, hotbar_3, hotbar_4, hotbar_5, hotbar_6, hotbar_7, hotbar_8, hotbar_9,
  forward, back, left, right, camera_pitch, camera_yaw,
  jump, sneak, sprint, swap_hands, attack, use, pick_item, drop]
axes: {camera_pitch: 15, camera_yaw: 15}
opposites: [[forward, back], [left, right]]
leftwards: [left, -camera_yaw]
loop: [-camera_yaw]
