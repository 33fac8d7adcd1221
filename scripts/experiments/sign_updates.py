"""Thesis, section 4.2, on real data: a linear classifier trained by each kind of update."""

import common

import drcli

UPDATES = ("sign", "stochastic-sign", "dependent-sign")


def main():
    parser = common.parser_for(__doc__, seeds=5)
    parser.add_argument("--mnist", help="an npz of X_train, y_train, X_test and y_test")
    options = common.parse(parser, "mnist")
    x, y, x_test, y_test = common.images(options.mnist, 16)
    data = {"test": x_test, "test_labels": y_test, "threads": 1, "l2": 0}
    columns = ("Training loss", "Test accuracy", "After one epoch")
    common.heading("Updates", "Update", "Momentum", *columns)
    for update, momentum in [("gradient", 0), *((u, m) for m in (0, 0.9) for u in UPDATES)]:
        settings = data | {"update": update, "momentum": momentum}
        whole, short = (
            [drcli.sgd(x, y, epochs=epochs, seed=s, **settings).training for s in options.seeds]
            for epochs in (20 if options.quick else None, 1)
        )
        loss = common.spread([run.train_loss for run in whole], ".4f")
        accuracies = ([100 * run.test_accuracy for run in runs] for runs in (whole, short))
        common.row(update, momentum, loss, *(common.spread(found, ".2f") for found in accuracies))


if __name__ == "__main__":
    main()
