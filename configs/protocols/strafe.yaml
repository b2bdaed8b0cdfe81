# Step left, stop, step right, stop. In Doom, four steps and the slide after them cover half a room.
action: a
length: 4
rest: 16
room: true
