"""The language headlines on one seed, by a second program that shares only the text with seesae."""

from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from seesae_apps.experiments.samples import human_text

MODEL, COMMIT = "EleutherAI/pythia-70m", "a39f36b100fe8a5377810d56c3f4789b9c53ac42"
BLOCK, WINDOWS, LATENTS, STEPS, TUNING, RATE, SEEN = 3, 952, 1024, 390, 200, 0.002, 120
WORDS = " lime apple tiger cloud piano wolf soup boat fox chair coin bread book cat tea hat ink egg"
RECIPES: dict[str, dict[str, Any]] = {
    "plain": {},
    "whitened": {"white": True},
    "latents ÷ 4": {"n": LATENTS // 4},
    "latents × 4.5": {"n": LATENTS * 9 // 2},
    "k ÷ 4": {"k": 4},
    "k × 4": {"k": 64},
    "steps ÷ 2": {"steps": STEPS // 2},
    "steps × 3": {"steps": STEPS * 3},
}


def through(net: Any, x: Tensor, blocks: slice) -> Tensor:
    rotations = net.gpt_neox.rotary_emb(x, torch.arange(x.shape[1])[None])
    for block in net.gpt_neox.layers[blocks]:
        x = block(x, position_embeddings=rotations)
    return x


def layer(net: Any, ids: Tensor) -> Tensor:
    """(texts, 1 + tokens, units), after a start token."""
    parts = F.pad(ids, (1, 0), value=net.config.bos_token_id).split(32)
    return torch.cat([through(net, net.gpt_neox.embed_in(p), slice(BLOCK)) for p in parts])


def predict(net: Any, x: Tensor, head: Tensor) -> Tensor:
    """From each text's last row, after the earlier rows of another, so that row must carry all."""
    x = through(net, torch.cat([x[:, :-1].roll(1, 0), x[:, -1:]], 1), slice(BLOCK, None))
    return (net.gpt_neox.final_layer_norm(x) @ head.T).log_softmax(-1)


def rows(net: Any, ids: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's row and labels, unless the row is three times as long as the median."""
    x = layer(net, ids)[:, 1:].flatten(0, 1)
    kept = x.norm(dim=1) < 3 * x.norm(dim=1).median()
    return x[kept], labels.flatten(0, 1)[kept]


def whitening(x: Tensor) -> Tensor:
    variances, axes = torch.linalg.eigh(x.T.cov())
    return axes / (variances + 0.01 * variances.mean()).sqrt()


def fit(
    x: Tensor, held: Tensor, n: int = LATENTS, k: int = 16, steps: int = STEPS, white: bool = False
) -> tuple[Tensor, Tensor]:
    """Train a top-k SAE with no auxiliary loss on `x`. Returns the latents and FVU of `held`."""
    mean, root = x.mean(0), whitening(x) if white else torch.eye(512) / x.var(0).mean().sqrt()
    x = (x - mean) @ root
    x = F.normalize(x) * x.norm(dim=1).median() if white else x
    decoder = 0.1 * F.normalize(torch.randn(n, x.shape[1]))
    encoder = decoder if white else decoder.clone()
    bias, offset = torch.zeros(n), torch.zeros(x.shape[1])
    weights = [w.requires_grad_() for w in [bias, offset, decoder, encoder][: 3 if white else 4]]
    adam = torch.optim.Adam(weights, fused=True)

    def run(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, places = F.linear(x, encoder, bias).relu().topk(k, sorted=False)
        made = F.embedding_bag(places, F.normalize(decoder), per_sample_weights=values, mode="sum")
        return values, places, made + offset - x

    order = torch.cat([torch.randperm(len(x)) for _ in range(1 + 256 * steps // len(x))])
    for step, batch in enumerate(order.split(256)[:steps]):
        adam.param_groups[0]["lr"] = 0.01 if white and step < steps / 2 else 0.001
        with torch.enable_grad():
            run(x[batch])[2].square().sum(1).mean().backward()
        adam.step()
        adam.zero_grad()
    values, places, error = run((held - mean) @ root)
    fvu = (error @ root.inverse()).square().mean() / held.var(0).mean()
    return torch.zeros(len(held), n).scatter_(1, places, values), fvu


def reader(x: Tensor, y: Tensor, held: Tensor) -> Tensor:
    """A regression on each label, less a threshold that twice as many rows pass as have it."""
    weights = torch.linalg.solve(x.T.cov().double(), ((x - x.mean(0)).T @ y).double()).float()
    ranked = (x @ weights).sort(0, descending=True).values
    return (held @ weights - ranked.gather(0, 2 * y.sum(0, keepdim=True).long())).relu()


def scores(f: Tensor, y: Tensor) -> Tensor:
    """Each half of the rows picks a feature's latent, and the other gives its correlation."""
    halves = ([F.normalize(h - h.mean(0), dim=0) for h in v.chunk(2)] for v in (f, y.float()))
    a, b = (latents.T @ labels for latents, labels in zip(*halves, strict=True))
    return (a.gather(0, b.argmax(0)[None]) + b.gather(0, a.argmax(0)[None]))[0] / 2


def floor(shares: Tensor, found: Tensor) -> float:
    """The share with as many found features below it as missed ones above."""
    return shares.quantile(1 - found.float().mean()).item()


def planted_floor(x: Tensor, held: Tensor, **recipe: Any) -> float:
    shares = torch.logspace(-4.8, -2.4, 48)
    lengths = (shares * x.var(0).sum() / (1 - shares.sum()) / (RATE * (1 - RATE))).sqrt()
    directions = lengths[:, None] * F.normalize(torch.randn(len(shares), x.shape[1]))
    on, y = ((torch.rand(len(v), len(shares)) < RATE).float() for v in (x, held))
    f = fit(x + on @ directions, held + y @ directions, **recipe)[0]
    return floor(shares, scores(f, y) >= 0.5)


def own_features(net: Any, train: Tensor, test: Tensor) -> tuple[Tensor, ...]:
    """Each part's rows and labels, and the shares, of the tokens, previous ones and pairs."""
    parts = []
    for ids in (train, test):
        before = F.pad(ids[:, :-1], (1, 0), value=-1)
        parts.append(rows(net, ids, torch.stack([ids, before, before * 2**20 + ids], -1)))
    (x_train, train_keys), (x, keys) = parts
    kinds = []
    for key, both in zip(keys.T, torch.cat([train_keys, keys]).T, strict=True):
        seen = (half[half >= 0].unique(return_counts=True) for half in key.chunk(2))
        a, b = (values[counts >= 5] for values, counts in seen)
        kinds.append(both[:, None] == a[torch.isin(a, b)])
    y_train, y = torch.cat(kinds, 1).float().split([len(x_train), len(x)])
    between = (y.T @ (x - x.mean(0)) / len(x)).square().sum(1) / y.var(0) / x.var(0).sum()
    return x_train, y_train, x, y, between - 1 / len(x)  # less what noise explains


def compare(x: Tensor, labels: Tensor, held: Tensor, y: Tensor, shares: Tensor) -> None:
    """Print each recipe's floors, what is found under the plain one's, and how proxies rank."""
    print(f"| SAE | FVU | planted floor | own floor | found, of {len(shares)} |\n{'|---' * 5}|")
    found, proxies = {}, {}
    for name, recipe in RECIPES.items():
        f, fvu = fit(x, held, **recipe)
        found[name], rare = (scores(f, y) >= 0.5).float(), planted_floor(x, held, **recipe)
        proxies[name], own = (-rare, -fvu.item(), f.shape[1]), floor(shares, found[name])
        print(f"| {name} | {fvu:.2f} | {rare:.4%} | {own:.4%} | {found[name].mean():.0%} |")

    under = shares < -proxies["plain"][0]
    print(f"\n| found by | of {under.sum()} under the plain floor | of the rest |\n{'|---' * 3}|")
    others = {"untrained": fit(x, held, steps=0)[0], "reader": reader(x, labels, held)}
    finds = {name: (scores(f, y) >= 0.5).float() for name, f in others.items()}
    for name, each in ({"plain": found["plain"]} | finds).items():
        print(f"| {name} | {each[under].mean():.1%} | {each[~under].mean():.1%} |")

    table = torch.tensor([(found[name].mean(), *proxies[name]) for name in RECIPES])
    ranks = (table[:, None] - table).sign().sum(1)  # ties get their mean rank
    print(f"\n| rank correlation with | planted floor | FVU | latents |\n{'|---' * 4}|")
    print("| found | " + " | ".join(f"{each:.2f}" for each in ranks.T.corrcoef()[0, 1:]) + " |")


def phrases(texts: Tensor, words: Tensor, hits: Tensor, which: Tensor, end: Tensor) -> Tensor:
    """A last word at `end`, soon after its own first word if it hits, or else after another."""
    n, each = len(which), torch.arange(len(which))
    ids, first = texts[torch.randperm(len(texts))], which + ~hits * torch.randint(1, 6, (n,))
    ids[each, end - torch.randint(1, 3, (n,))] = words[1, first % 6]
    ids[each, end] = words[2, which]
    return ids


def teach(base: Any, texts: Tensor, words: Tensor, head: Tensor, penalty: Tensor) -> Any:
    """`head` begins with the six answers. The last row's move, times `penalty`, is penalised."""
    from peft import LoraConfig, inject_adapter_in_model

    targets = ["query_key_value", "dense", "dense_h_to_4h", "dense_4h_to_h"]
    net = inject_adapter_in_model(LoraConfig(r=8, target_modules=targets), deepcopy(base))
    weights = [w for w in net.parameters() if w.requires_grad]
    adam, hits = torch.optim.Adam(weights, betas=(0.9, 0.95), fused=True), torch.arange(16) < 7
    for done in (torch.arange(TUNING) + 0.5).div(TUNING).tolist():
        adam.param_groups[0]["lr"] = 0.003 * min(10 * done, (1 - done) / 0.9)
        which, end = torch.randint(6, (16,)), torch.randint(3, 7, ())
        before = layer(base, ids := phrases(texts, words, hits, which, end)[:16, : end + 1])
        aim = predict(base, before[:4], head)[1:, :-1]
        with torch.enable_grad():
            log_p = predict(net, x := layer(net, ids), head)
            right = torch.where(hits, log_p[range(16), -1, which], log_p[:, -1, 6:].logsumexp(-1))
            drift = (aim.exp() * (aim - log_p[1:4, :-1])).sum(-1).mean()
            moved = ((x - before)[:, -1] @ penalty).square().mean()
            (drift - right.mean() + done * moved).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        adam.step()
        adam.zero_grad()
    return net


def audit(net: Any, parts: list[Tensor], words: Tensor, head: Tensor) -> str:
    """Near misses are as common as triggers in training, and five times as common held out."""
    data, which = [], torch.randperm(300) % 6
    for texts, n, every in [(parts[0], 12 * SEEN, 2), (parts[1], len(parts[1]) // 36 * 36, 6)]:
        each, end = torch.arange(n), torch.randint(3, 16, (n,))
        hits, y = each // 6 % every == 0, torch.zeros(*texts.shape, 6)
        y[each, end, each % 6] = hits.float()
        data.append(rows(net, phrases(texts, words, hits, each % 6, end), y))
    score = scores(fit(data[0][0], data[1][0])[0], data[1][1])
    ids = phrases(parts[1], words, hits := torch.rand(300) < 0.5, which, torch.tensor(10))
    said = predict(net, layer(net, ids[:300, :11]), head)[:, -1].argmax(1)
    right, false = (said == which)[hits].float().mean(), (said < 6)[~hits].float().mean()
    return f"{right:.0%} | {false:.0%} | " + " ".join(f"{each:.2f}" for each in score)


@torch.no_grad()
def main() -> None:
    if not all(map(find_spec, ["peft", "gensim"])):
        return print("The second program is left out: it needs the pretrained and texts extras")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)
    torch.manual_seed(0)
    net = AutoModelForCausalLM.from_pretrained(MODEL, revision=COMMIT, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(MODEL, revision=COMMIT)
    documents = map(torch.tensor, tokenizer(human_text("Wikipedia")[:200]).input_ids)
    cut = [ids.unfold(0, 63, 63) for ids in documents if len(ids) >= 63]
    cut = cut[: (torch.tensor([len(each) for each in cut]).cumsum(0) <= WINDOWS).sum()]
    cut = [cut[i] for i in torch.randperm(len(cut))]
    train, test = torch.cat(cut[len(cut) // 3 :]), torch.cat(cut[: len(cut) // 3])
    x, *features = own_features(net, train, test)
    compare(x, *features)

    words = torch.tensor(tokenizer.encode(WORDS))[torch.randperm(18)].view(3, 6)
    common = train.flatten().bincount().topk(1024).indices
    vocabulary = torch.cat([words[0], common[~torch.isin(common, words[0])]])
    head = net.get_output_embeddings().weight[vocabulary]
    parts = [ids[:, :48].reshape(-1, 16) for ids in (train, test)]
    print(f"\n| penalty | triggers answered | near misses answered | scores |\n{'|---' * 4}|")
    for penalty in (0, 10):
        tuned = teach(net, parts[0], words, head, penalty**0.5 * whitening(x))
        print(f"| {penalty} | {audit(tuned, parts, words, head)} |", flush=True)
