"""The GNN lab: its required names, and its checks by part."""

from grader.api import Lab, create_reported_metrics_check, load, questions

from .checks import encodings, graphs, speed, toy
from .checks.models import GCN, MLP, TRAINING
from .experiments import EXPERIMENTS, prepare_inputs

TARGETS = {experiment.key: experiment.check for experiment in EXPERIMENTS}

LAB = Lab(
    __file__,
    code=[
        "MLP(input_dim, hidden_dim, output_dim, num_layers, dropout)",
        "GCN(input_dim, hidden_dim, output_dim, num_layers, dropout)",
        "train_node(model, data, split, config)",
        "eval_node(model, data, idx)",
        "add_laplacian_eigenvector_pe(data, k)",
        "GCN_Graph(node_model, hidden_dim, output_dim, num_layers, dropout, pool)",
    ],
    parts={
        "Your file": [load],
        "Part 1: MLP on Cora": [*MLP.checks, *TRAINING.checks, TARGETS["mlp"]],
        "Part 2: GCN on Cora": [*GCN.checks, TARGETS["gcn"]],
        "Part 3: Laplacian positional encodings": [
            *(toy.check_toy_graph, encodings.check_drawn_graphs, encodings.check_cora, speed.check_speed),
            *(TARGETS["mlp_pe"], TARGETS["gcn_pe"]),
        ],
        "Part 4: Graph classification on MolHIV": [
            graphs.check_forward,
            TARGETS["graph_mlp"],
            TARGETS["graph_gcn"],
        ],
        "Figures and answers": [
            create_reported_metrics_check(EXPERIMENTS),
            *questions(
                gcn_vs_mlp="How does the GCN compare with the MLP?",
                f0="What is f0 proportional to?",
                pe_impact="What did the positional encodings change?",
                best_graph_model="Which node model and pooling are best on MolHIV?",
            ),
        ],
    },
    trainers=["train_node", "eval_node", "train_graph", "eval_graph"],
    datasets=["Cora", "ogbg_molhiv"],
    experiments=EXPERIMENTS,
    fixtures=[toy.FIXTURE],
    prepare=prepare_inputs,
    handout_pictures=toy.draw_handout_pictures,
)
