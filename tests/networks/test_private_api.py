"""When Keras or TensorFlow changes its private API, the public route takes over or an error names the cause."""

import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from tf2rl_offpolicy._errors import UsageError
from tf2rl_offpolicy.networks import _keras_private, _tensorflow_private
from tf2rl_offpolicy.networks._calls import reader


def test_layers_are_listed_at_any_depth_or_the_error_names_keras(monkeypatch):
    inner = keras.Sequential([dense := keras.layers.Dense(1)])
    outer = keras.Sequential([inner])
    assert _keras_private.layers_in(outer) == [outer, inner, dense]
    monkeypatch.delattr(keras.Layer, "_flatten_layers")
    with pytest.raises(UsageError, match=f"Keras {keras.__version__} has changed how to list the layers"):
        _keras_private.layers_in(outer)


def test_a_weight_is_shared_or_the_error_names_keras():
    owner, weight = keras.Variable(1.0), keras.Variable(2.0)
    _keras_private.share_value(weight, owner)
    owner.assign(3.0)
    assert weight.numpy() == 3
    with pytest.raises(UsageError, match="has changed how to restore the weights that networks share"):
        _keras_private.share_value(types.SimpleNamespace(value=tf.Variable(2.0)), owner)


def test_variables_are_read_publicly_if_the_runtime_lacks_a_switch(monkeypatch):
    monkeypatch.delattr(pywrap_tfe, "TFE_ContextSetRunEagerOpAsFunction")
    monkeypatch.setattr(_tensorflow_private.threading, "active_count", lambda: 1)
    variables = [tf.Variable([1.0, 2.0])]
    assert _tensorflow_private.direct_reader(variables) is None
    np.testing.assert_array_equal(reader(variables)(), [[1, 2]])


def test_a_fork_goes_on_if_the_runtime_does_not_say_whether_it_has_started(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(context, "context_safe", object)
        _tensorflow_private._note_fork()
    assert not _tensorflow_private.is_forked()


def test_the_error_names_tensorflow_if_the_saved_model_message_has_moved(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow.core.protobuf.saved_model_pb2", None)
    with pytest.raises(UsageError, match=f"saved_model_pb2, which TensorFlow {tf.__version__} has moved"):
        _tensorflow_private.parse_saved_model(b"")
