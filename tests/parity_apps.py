"""Small apps and strategies whose results follow from arithmetic alone."""

import logging

import numpy as np
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client import mod as classic_mods
from flwr.clientapp import ClientApp
from flwr.clientapp import mod as message_mods
from flwr.common import FitIns, log, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import ServerApp, ServerAppComponents
from flwr.server import strategy as classic
from flwr.serverapp import strategy as message
from flwr.serverapp.strategy import FedAvg as MessageFedAvg


def first(width=3):
    return {"body": np.full((width, 2), 0.1, "f4"), "bias": np.full(2, -0.2, "f4")}


def first_record():
    return record(first())


def record(arrays):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def targets(partition, arrays):
    rng = np.random.default_rng(partition)
    return [rng.normal(1, 1 + partition % 3, array.shape).astype("f4") for array in arrays]


def loss_of(partition, arrays):
    pairs = zip(targets(partition, arrays), arrays, strict=True)
    return float(sum(np.square(target - array).mean() for target, array in pairs))


def stepped(partition, arrays, rate):
    pairs = zip(targets(partition, arrays), arrays, strict=True)
    return [(array + rate * (target - array)).astype(array.dtype) for target, array in pairs]


def reply(to, partition, arrays=None, **metrics):
    content = {"metrics": MetricRecord({"num-examples": 5 + 2 * partition, **metrics})}
    return Message(
        RecordDict(content | ({"arrays": record(arrays)} if arrays else {})), reply_to=to
    )


def message_app(*mods, personal=False):
    """A personal one adds a private shift, which grows with each fit and each evaluation."""
    app = ClientApp()

    def shift(context, growth):
        kept = context.state.config_records.get("own", {"shift": 0.0})["shift"]
        if personal:
            context.state["own"] = ConfigRecord({"shift": kept + growth})
        return kept

    @app.train(mods=list(mods))
    def train(asked, context):
        partition, config = context.node_config["partition-id"], asked.content["config"]
        arrays = [a + shift(context, 0.1) for a in asked.content["arrays"].to_numpy_ndarrays()]
        new = stepped(partition, arrays, config.get("rate", 0.5))
        named = dict(zip(asked.content["arrays"], new, strict=True))
        spent = {"epsilon": config["server-round"] / 2 + partition, "by_class": [partition, 1]}
        return reply(asked, partition, named, train_loss=loss_of(partition, arrays), **spent)

    @app.evaluate()
    def evaluate(asked, context):
        partition = context.node_config["partition-id"]
        arrays = [a + shift(context, 0.01) for a in asked.content["arrays"].to_numpy_ndarrays()]
        number = asked.content["config"]["server-round"]
        return reply(asked, partition, loss=loss_of(partition, arrays), number=number)

    return app


class Client(NumPyClient):
    def __init__(self, context):
        self.partition, self.state = context.node_config["partition-id"], context.state

    def get_parameters(self, config):
        return list(first().values())

    def fit(self, arrays, config):
        fits = self.state.config_records.get("own", {"fits": 0})["fits"] + 1
        self.state["own"] = ConfigRecord({"fits": fits})
        new = stepped(self.partition, arrays, config.get("rate", 0.5))
        report = {"train_loss": loss_of(self.partition, arrays), "even": self.partition % 2 == 0}
        return new, 5 + 2 * self.partition, report | {"name": f"car {self.partition}"}

    def evaluate(self, arrays, config):
        fits = self.state.config_records.get("own", {"fits": 0})["fits"]
        loss = config.get("scale", 1) * loss_of(self.partition, arrays)
        return loss, 5 + 2 * self.partition, {"fits": fits + self.partition}


def classic_app(*mods):
    return ClientApp(lambda context: Client(context).to_client(), list(mods))


def grumble(asked, context, call_next):
    log(logging.WARNING, "the brakes are worn")
    return call_next(asked, context)


def doubling(asked, context, call_next):
    answer = call_next(asked, context)
    arrays = answer.content["arrays"]
    answer.content["arrays"] = record({name: 2 * array.numpy() for name, array in arrays.items()})
    return answer


message_plain, message_personal = message_app(), message_app(personal=True)
message_fixed = message_app(message_mods.fixedclipping_mod)
message_adaptive = message_app(message_mods.adaptiveclipping_mod)
message_modded = message_app(doubling, message_mods.arrays_size_mod, grumble)
classic_plain = classic_app()
classic_fixed = classic_app(classic_mods.fixedclipping_mod)
classic_adaptive = classic_app(classic_mods.adaptiveclipping_mod)
classic_secure = classic_app(classic_mods.secaggplus_mod)


def _odd_app(train=None, **metrics):
    app = ClientApp()
    app.train()(lambda asked, context: reply(asked, 0, train(asked.content["arrays"])))
    app.evaluate()(lambda asked, context: reply(asked, 0, **metrics))
    return app


def _plus(step):
    return lambda arrays: {name: a.numpy() + step for name, a in arrays.items()}


leaping = _odd_app(_plus(100), loss=1.0)
without_a_number = _odd_app(_plus(1), by_class=[0.1, 0.2])
without_a_loss = _odd_app(_plus(1), accuracy=0.9)
growing = _odd_app(lambda arrays: {"body": np.zeros(9, "f4"), "bias": np.zeros(2, "f4")}, loss=1.0)
adapting = _odd_app(lambda a: {k: v.numpy() + k.startswith("2.") for k, v in a.items()}, loss=1.0)


def trees():
    return [np.zeros(1, np.uint8)]


def normed():
    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))


def normed_without_names():
    return [tensor.numpy() for tensor in normed().state_dict().values()]


def frozen_body():
    body = torch.nn.Linear(40, 40).requires_grad_(False)
    return torch.nn.Sequential(body, body, torch.nn.Linear(40, 1))


class ZeroesBias(message.FedAvg):
    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        return record({"body": arrays["body"].numpy(), "bias": 0 * arrays["bias"].numpy()}), metrics


class HalvesRate(message.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        if server_round == 2:
            config["rate"] /= 2
        return super().configure_train(server_round, arrays, config, grid)


class RateByNode(message.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        configs = {n: ConfigRecord({"rate": 1 / n, "server-round": 1}) for n in grid.get_node_ids()}
        return [
            Message(RecordDict({"arrays": arrays, "config": own}), node, "train")
            for node, own in configs.items()
        ]


class EachItsOwn(classic.FedAvg):
    """Each client gets a rate and a model of its own."""

    def configure_fit(self, server_round, parameters, client_manager):
        def own(number):
            arrays = [array + number for array in parameters_to_ndarrays(parameters)]
            return FitIns(ndarrays_to_parameters(arrays), {"rate": 1 / (1 + number)})

        pairs = super().configure_fit(server_round, parameters, client_manager)
        return [(client, own(int(client.cid))) for client, _ in pairs]


class EvenOnly(classic.FedAvg):
    def aggregate_fit(self, server_round, results, failures):
        chosen = [pair for pair in results if pair[1].metrics["even"]]
        assert all(result.metrics["name"] == f"car {proxy.cid}" for proxy, result in chosen)
        return super().aggregate_fit(server_round, chosen, failures)[0], {"kept": len(chosen)}


class PicksEven(classic.FedAvg):
    def configure_fit(self, server_round, parameters, client_manager):
        even = [client for client in client_manager.all().values() if int(client.cid) % 2 == 0]
        return [(client, FitIns(parameters, {})) for client in even]


def judging():
    return classic.FedAvg(
        on_evaluate_config_fn=lambda number: {"scale": number},
        evaluate_metrics_aggregation_fn=lambda pairs: {"fits": max(m["fits"] for _, m in pairs)},
    )


class OwnNoise(classic.FedAvg):
    """Privacy as a user writes it, with the last model kept."""

    def configure_fit(self, server_round, parameters, client_manager):
        self.before = parameters_to_ndarrays(parameters)
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(self, server_round, results, failures):
        noisy = [array + np.random.normal(0, 0.01, array.shape) for array in self.before]
        return ndarrays_to_parameters(noisy), {}


def _components(context):
    start = ndarrays_to_parameters(list(first(context.run_config["width"]).values()))
    return ServerAppComponents(strategy=classic.FedAvg(initial_parameters=start))


classic_server = ServerApp(server_fn=_components)


class EqualWeights(MessageFedAvg):
    def aggregate_train(self, server_round, replies):
        models = [each.content["arrays"] for each in replies]
        means = {name: np.mean([m[name].numpy() for m in models], axis=0) for name in models[0]}
        return record(means), None
