"""MXNet models for the tests. They run in MXNet's own environment."""

import mxnet as mx
from mxnet.gluon import nn


def block(batch_size=1):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Conv2D(8, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dense(4))
    net.initialize()
    return net, (mx.nd.ones((batch_size, 3, 10, 10)),)


class Pair(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, x, y):
        return F.dot(x, y, name="dot")


def named():
    return Pair(), {"y": mx.nd.ones((4, 5, 6)), "x": mx.nd.ones((2, 3, 4))}


def recurrent():
    layer = mx.gluon.rnn.LSTM(16, input_size=8, layout="NTC")
    layer.initialize()
    return layer, (mx.nd.ones((1, 3, 8)),)


if __name__ == "__main__":
    model, inputs = block()
    model.hybridize()
    model(*inputs)
    model.export("net", epoch=7)
