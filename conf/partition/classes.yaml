kind: classes
classes: 5
locality: 0
