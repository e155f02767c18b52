"""A saved model on one Paddle release, and again on another: op by op, and as it is served.

`model.replay_model(context, Request(...), criteria)` is the way in. With `Request.new_model`, the
new device runs that other file in place of the model, on the routes only. Inputs are matched by
name, and outputs by their order. Each result of a whole model has its `route`, and where a
predictor is at fault, `blamed_pass` and the Config lines of its `cure`.
"""
