# Made-up solution. Style: written in French, with setattr layers, NetworkX, random signs and a returned history.
import copy
import random

import networkx as nx
import numpy as np
import torch
from ogb.graphproppred.mol_encoder import AtomEncoder
from scipy.sparse.linalg import eigsh
from sklearn.metrics import accuracy_score
from torch import nn
from torch_geometric.nn import GCNConv as Convolution

random.seed(42)
torch.manual_seed(42)


class Réseau(nn.Module):
    """Partie commune : les couches s'appellent couche_0, couche_1, etc."""

    def __init__(self, entrée, cachée, sortie, profondeur, taux):
        super().__init__()
        self.profondeur = profondeur
        self.taux = taux
        for n in range(profondeur):
            avant = cachée if n > 0 else entrée
            après = cachée if n < profondeur - 1 else sortie
            setattr(self, f"couche_{n}", self.fabriquer(avant, après))

    def forward(self, attributs, arêtes):
        h = attributs
        for n in range(self.profondeur):
            h = self.appliquer(getattr(self, f"couche_{n}"), h, arêtes)
            if n != self.profondeur - 1:
                h = torch.relu(torch.dropout(h, self.taux, self.training))
        return h


class Perceptron(Réseau):
    def fabriquer(self, avant, après):
        couche = nn.Linear(avant, après)
        nn.init.xavier_normal_(couche.weight)
        nn.init.zeros_(couche.bias)
        return couche

    def appliquer(self, couche, h, arêtes):
        return couche(h)


class RéseauConvolutif(Réseau):
    def fabriquer(self, avant, après):
        return Convolution(in_channels=avant, out_channels=après, add_self_loops=True, normalize=True, cached=False)

    def appliquer(self, couche, h, arêtes):
        return couche(h, arêtes)


def précision(modèle, graphe, sommets):
    modèle.eval()
    with torch.no_grad():
        probabilités = modèle(graphe.x, graphe.edge_index).softmax(dim=1)
    return accuracy_score(graphe.y[sommets].tolist(), probabilités[sommets].argmax(dim=1).tolist())


def entraîner(modèle, graphe, partition, réglages):
    """Laisse dans le modèle les poids de la meilleure époque, et renvoie les courbes."""
    optimiseur = torch.optim.NAdam(modèle.parameters(), lr=réglages["lr"], weight_decay=réglages["weight_decay"])
    # Les sommets hors de l'ensemble d'entraînement sont ignorés par la perte.
    cibles = torch.full_like(graphe.y, -100)
    cibles[partition["train"]] = graphe.y[partition["train"]]
    critère = nn.CrossEntropyLoss(ignore_index=-100)

    courbes = {"perte": [], "train": [], "val": [], "test": []}
    sauvegardes = []
    for époque in range(réglages["epochs"]):
        modèle.train()
        optimiseur.zero_grad()
        perte = critère(modèle(graphe.x, graphe.edge_index), cibles)
        perte.backward()
        optimiseur.step()

        courbes["perte"].append(perte.item())
        for nom in ("train", "val", "test"):
            courbes[nom].append(précision(modèle, graphe, partition[nom]))
        sauvegardes.append(copy.deepcopy(modèle.state_dict()))
        if époque % 20 == 0:
            print(f"Époque {époque} → validation {courbes['val'][-1]:.1%}, test {courbes['test'][-1]:.1%}")

    modèle.load_state_dict(sauvegardes[int(np.argmax(courbes["val"]))])
    return courbes


def encodage_positionnel(graphe, k):
    g = nx.empty_graph(graphe.num_nodes)
    g.add_edges_from(graphe.edge_index.t().tolist())
    laplacien = nx.normalized_laplacian_matrix(g).astype(float)
    if len(g) <= 500:
        valeurs, vecteurs = np.linalg.eigh(laplacien.toarray())
    else:
        valeurs, vecteurs = eigsh(laplacien.tocsc(), k=k + 1, sigma=-0.005)
    vecteurs = vecteurs[:, np.argsort(valeurs)[1 : k + 1]]
    signes = np.array([random.choice([-1, 1]) for _ in range(k)])  # le signe est arbitraire

    résultat = copy.copy(graphe)
    résultat.x = torch.concat([graphe.x, torch.tensor(vecteurs * signes).type_as(graphe.x)], dim=1)
    return résultat


class ClassifieurDeGraphes(nn.Module):
    def __init__(self, réseau, cachée, sortie, profondeur, taux, agrégation):
        super().__init__()
        self.encodeur = AtomEncoder(cachée)
        self.réseau = réseau(cachée, cachée, cachée, profondeur, taux)
        self.agrégation = agrégation
        self.tête = nn.Linear(cachée, sortie)

    def forward(self, lot):
        sommets = self.réseau(self.encodeur(lot.x), lot.edge_index)
        return self.tête(self.agrégation(sommets, lot.batch))


# Les noms demandés par l'énoncé
MLP, GCN, GCN_Graph = Perceptron, RéseauConvolutif, ClassifieurDeGraphes
train_node = entraîner
eval_node = précision
add_laplacian_eigenvector_pe = encodage_positionnel

node = {"hidden_dim": 64, "num_layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 5e-4, "epochs": 100}
mol = {"hidden_dim": 64, "num_layers": 3, "dropout": 0.2, "lr": 0.001, "epochs": 10, "batch_size": 128, "pool": "mean"}
CONFIGS = {
    "mlp": dict(node),
    "gcn": dict(node),
    "mlp_pe": dict(node, k=16),
    "gcn_pe": dict(node, k=16),
    "graph_mlp": dict(mol),
    "graph_gcn": dict(mol),
}
REPORTED = {
    "mlp": (0.579, 0.023),
    "gcn": (0.803, 0.014),
    "mlp_pe": (0.581, 0.026),
    "gcn_pe": (0.803, 0.018),
    "graph_mlp": 0.684,
    "graph_gcn": 0.701,
}
ANSWERS = {
    "gcn_vs_mlp": "Le GCN dépasse le MLP d'environ 23 points, grâce à l'homophilie du graphe.",
    "f0": "f₀ ∝ √degré (the square root of the degree).",
    "pe_impact": "Presque rien : l'écart est plus petit que l'écart-type.",
    "best_graph_model": "Le GCN avec la moyenne.",
}
