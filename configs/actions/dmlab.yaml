# TECO's DMLab. A turn is about 17°. Forward has no inverse, and there is no idle action.
kind: discrete
names: [left, right, forward]
opposites: [[left, right]]
loop: [left]
