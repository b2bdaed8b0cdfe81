# TECO's Minecraft. A turn is 20°. Forward has no inverse.
kind: discrete
names: [none, forward, left, right]
idle: [none]
opposites: [[left, right]]
loop: [left]
