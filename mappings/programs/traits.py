"""Ops that a program cannot be trusted with, in one way or another."""

from oprun.core.roles import Marked, Trait

TRAITS = (
    Marked(
        Trait.RANDOM,
        r".*random.*|rand(int|perm).*|bernoulli|binomial|multinomial|poisson|dirichlet|exponential"
        r"|standard_gamma|gumbel_softmax|sampling_id|seed|shuffle_batch|class_center_sample|nce"
        r"|sample_logits|top_p_sampling|empty|uniform|gaussian",
    ),
    Marked(Trait.RANDOM, r"dropout(_nd)?|rrelu", unless="is_test"),
    Marked(Trait.STEERS, r"select_(in|out)put"),
    Marked(Trait.IN_PLACE, r"assign_out_", operand="1"),
    # The norms and rnn overwrite a state, which is not their first operand.
    Marked(Trait.IN_PLACE, r"(?!.*batch_norm|rnn|share_data)\w+_"),
    # With these, a file from anyone could read and write other files, open sockets or run code.
    Marked(
        Trait.REACHES_OUTSIDE,
        r"(sparse_tensor_)?(save|load)(_combine)?|read|read_file|py_func|pylayer.*|run_program.*"
        r"|create_.*reader|.*_engine|cinn_.*|ap_.*|fusion_group|.*listen_and_serv|prefetch"
        r"|checkpoint_notify|(send|recv|p_send|p_recv|partial_send|partial_recv)(_v2|_save|_barrier"
        r"|_and_recv|_array)?|fetch_barrier|(c_)?(gen_.*_id|comm_init.*)|(pull|push)_.*"
        r"|distributed_.*",
    ),
    # The sizes are an attribute's, which this tensor overrules.
    Marked(
        Trait.MISDECLARED, r".*_interp(_v2)?|reshape2?|crop(_tensor)?", given=("OutSize", "Shape")
    ),
)
