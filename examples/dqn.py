"""Deep Q-learning with a replay memory and a target network. A paddle learns to catch a falling ball."""

import numpy as np

import forno
import forno.tensor as T
from command_line import parser_with
from forno import layers, objectives, updates

SIZE, MOVES, DISCOUNT = 7, 3, 0.9
MEMORY, BATCH, GAMES_PER_COPY = 5000, 32, 20


def screen(ball, height, paddle):
    pixels = np.zeros((SIZE + 1, SIZE), "float32")
    pixels[height + 1, ball] = pixels[0, paddle] = 1
    return pixels.ravel()


def play(exploration):
    """Yield each step of a game: what was seen, the move, the reward, what was seen next, and whether it goes on."""
    ball, paddle = random.integers(SIZE, size=2)
    for height in range(SIZE - 1, 0, -1):
        seen = screen(ball, height, paddle)
        move = random.integers(MOVES) if random.random() < exploration else best_move(seen[None])[0]
        paddle = np.clip(paddle + move - 1, 0, SIZE - 1)
        reward = 0 if height > 1 else 1 if paddle == ball else -1
        yield seen, move, reward, screen(ball, height - 1, paddle), height > 1


def network():
    net = layers.InputLayer((None, SIZE * (SIZE + 1)))
    return layers.DenseLayer(layers.DenseLayer(layers.DenseLayer(net, 64), 64), MOVES, nonlinearity=None)


games = parser_with(__doc__, "games", 2000).parse_args().games
forno.seed(0)
random = np.random.default_rng(0)

learner, target = network(), network()
before, after = T.matrix("before"), T.matrix("after")
move, reward, goes_on = T.ivector("move"), T.vector("reward"), T.vector("goes_on")
values = layers.get_output(learner, before)
# The target comes from an older copy of the network, so that it stays fixed while the learner moves towards it.
goal = reward + DISCOUNT * goes_on * layers.get_output(target, after).max(axis=1)
loss = objectives.huber_loss(values[T.arange(move.shape[0]), move], goal).mean()
params = layers.get_all_params(learner)
train = forno.function([before, move, reward, after, goes_on], loss, updates=updates.adam(loss, params))
refresh_target = forno.function([], updates=list(zip(layers.get_all_params(target), params, strict=True)))
best_move = forno.function([before], values.argmax(axis=1))

memory = []
for game in range(games):
    if game % GAMES_PER_COPY == 0:
        refresh_target()
    for step in play(exploration=max(0.1, 1 - 2 * game / games)):
        memory.append(step)
        recalled = [memory[place] for place in random.integers(len(memory), size=BATCH)]
        train(*map(np.array, zip(*recalled, strict=True)))
    del memory[:-MEMORY]

caught = [list(play(exploration=0))[-1][2] > 0 for _ in range(200)]
print(f"Caught: {np.mean(caught):.2%}")
