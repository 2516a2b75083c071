"""python examples/reinforcement.py: a random agent in the Gymnasium environment."""

from aptevs_flwr import SchedulingEnv

env = SchedulingEnv({"stop.target": 0.7, "channel.blocks": 4})
env.action_space.seed(0)
observation, info = env.reset(seed=0)
total, over = 0.0, False
while not over:
    observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
    total, over = total - reward, terminated or truncated
    print(f"round {info['round']}: {info['m']}×{info['n']}, accuracy {info['accuracy']:.1%}")
print(f"Total cost {total:,.0f}")
