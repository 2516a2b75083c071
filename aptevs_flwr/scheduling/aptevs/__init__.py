"""AptEVS, the paper's phase-aware DQN."""
