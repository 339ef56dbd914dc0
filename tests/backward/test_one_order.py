"""Derivatives that are forbidden, and custom gradients that hold for one order."""

import pytest
import refluent as rf


@pytest.mark.parametrize("transform", [rf.grad, rf.jacfwd])
def test_a_forbidden_gradient_is_refused_with_its_reason(transform):
    def function(x, y):
        return rf.func.fori_loop(0, 2, lambda _, h: h * rf.forbid_gradient(y, "y is a table of constants"), x)

    assert transform(function)(1.0, 3.0) == 9
    with pytest.raises(rf.GradientError, match="test_one_order.py.*y is a table of constants"):
        transform(function, 1)(1.0, 3.0)


@pytest.mark.parametrize("outer", [rf.grad, rf.jacfwd])
@pytest.mark.parametrize("inner", [rf.grad, rf.jacfwd])
@pytest.mark.parametrize(("once", "second"), [(False, 50), (True, 10)])
def test_a_gradient_block_holds_at_every_order_or_once(once, second, inner, outer):
    def function(x):
        [y] = rf.custom_gradient(lambda given: given, lambda _, __, gradients: [5 * gradients[0]], [x], once=once)
        return y * y

    assert (inner(function)(3.0), outer(inner(function))(3.0)) == (30, second)
