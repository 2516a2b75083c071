kind: iid
locality: 0
