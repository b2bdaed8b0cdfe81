# Walk forward, stop, walk back, stop. In Doom, four steps and the slide after them cover half a room.
action: w
length: 4
rest: 16
room: true
