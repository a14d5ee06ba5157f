"""TensorFlow models for the tests."""

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def classifier():
    keras.utils.set_random_seed(0)
    layers = [
        keras.Input((8, 8, 3), name="image"),
        keras.layers.Conv2D(4, 3, activation="relu", bias_initializer="ones", name="conv"),
        keras.layers.GlobalAveragePooling2D(name="pool"),
        keras.layers.Dense(2, use_bias=False, name="logits"),
    ]
    return keras.Sequential(layers, name="net")


def factory(batch_size):
    return classifier(), (np.ones((batch_size, 8, 8, 3), np.float32),)


def detector(iterations):
    """Convolutions, crops, non-max suppression, and a loop of `iterations()` passes."""
    random = np.random.default_rng(0)
    first, second = (tf.constant(random.normal(size=(3, 3, 3, 3)), tf.float32) for _ in range(2))
    boxes = tf.constant(np.sort(random.uniform(size=(6, 4))), tf.float32)

    @tf.function
    def detect(image):
        features = tf.nn.conv2d(tf.nn.relu(tf.nn.conv2d(image, first, 1, "SAME")), second, 2, "SAME")
        crops = tf.image.crop_and_resize(features, boxes, tf.zeros(6, tf.int32), (4, 4))
        scores, count = tf.reduce_mean(crops, (1, 2, 3)), iterations(image)
        scores = tf.while_loop(lambda i, _: i < count, lambda i, s: (i + 1, tf.tanh(s)), (0, scores))[1]
        return tf.image.non_max_suppression(boxes, scores, 3)

    return detect, (np.ones((1, 16, 16, 3), np.float32),)


IMAGE = np.ones((1, 8, 8, 3), np.float32)


def frozen(function, *inputs):
    return convert_variables_to_constants_v2(tf.function(function).get_concrete_function(*map(tf.constant, inputs)))


def step_statistics(function, image):
    concrete, metadata = frozen(function, image), tf.compat.v1.RunMetadata()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.graph_util.import_graph_def(concrete.graph.as_graph_def(), name="")
        options = tf.compat.v1.RunOptions(trace_level=tf.compat.v1.RunOptions.FULL_TRACE)
        session.run(concrete.outputs[0].name, {concrete.inputs[0].name: image}, options, metadata)
    return metadata
