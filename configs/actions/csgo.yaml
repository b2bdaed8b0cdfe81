# DIAMOND's 51 CS:GO actions, which the Doom recorder uses too. Negative mouse x turns left.
kind: multi_hot
names: [
  w, a, s, d, space, ctrl, shift, weapon_1, weapon_2, weapon_3, r, left_click, right_click,
  mouse_x_-1000, mouse_x_-500, mouse_x_-300, mouse_x_-200, mouse_x_-100, mouse_x_-60, mouse_x_-30,
  mouse_x_-20, mouse_x_-10, mouse_x_-4, mouse_x_-2, mouse_x_0, mouse_x_+2, mouse_x_+4, mouse_x_+10,
  mouse_x_+20, mouse_x_+30, mouse_x_+60, mouse_x_+100, mouse_x_+200, mouse_x_+300, mouse_x_+500,
  mouse_x_+1000,
  mouse_y_-200, mouse_y_-100, mouse_y_-50, mouse_y_-20, mouse_y_-10, mouse_y_-4, mouse_y_-2, mouse_y_0,
  mouse_y_+2, mouse_y_+4, mouse_y_+10, mouse_y_+20, mouse_y_+50, mouse_y_+100, mouse_y_+200
]
idle: [mouse_x_0, mouse_y_0]
loop: [mouse_x_-60]
exclusive:
  - [mouse_x_-1000, mouse_x_-500, mouse_x_-300, mouse_x_-200, mouse_x_-100, mouse_x_-60, mouse_x_-30,
     mouse_x_-20, mouse_x_-10, mouse_x_-4, mouse_x_-2, mouse_x_0, mouse_x_+2, mouse_x_+4, mouse_x_+10,
     mouse_x_+20, mouse_x_+30, mouse_x_+60, mouse_x_+100, mouse_x_+200, mouse_x_+300, mouse_x_+500,
     mouse_x_+1000]
  - [mouse_y_-200, mouse_y_-100, mouse_y_-50, mouse_y_-20, mouse_y_-10, mouse_y_-4, mouse_y_-2, mouse_y_0,
     mouse_y_+2, mouse_y_+4, mouse_y_+10, mouse_y_+20, mouse_y_+50, mouse_y_+100, mouse_y_+200]
opposites:
  - [w, s]
  - [a, d]
  - [mouse_x_-2, mouse_x_+2]
  - [mouse_x_-4, mouse_x_+4]
  - [mouse_x_-10, mouse_x_+10]
  - [mouse_x_-20, mouse_x_+20]
  - [mouse_x_-30, mouse_x_+30]
  - [mouse_x_-60, mouse_x_+60]
  - [mouse_x_-100, mouse_x_+100]
  - [mouse_x_-200, mouse_x_+200]
  - [mouse_x_-300, mouse_x_+300]
  - [mouse_x_-500, mouse_x_+500]
  - [mouse_x_-1000, mouse_x_+1000]
  - [mouse_y_-2, mouse_y_+2]
  - [mouse_y_-4, mouse_y_+4]
  - [mouse_y_-10, mouse_y_+10]
  - [mouse_y_-20, mouse_y_+20]
  - [mouse_y_-50, mouse_y_+50]
  - [mouse_y_-100, mouse_y_+100]
  - [mouse_y_-200, mouse_y_+200]
