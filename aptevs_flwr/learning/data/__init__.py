"""Reading datasets, and dealing their rows among the vehicles."""
