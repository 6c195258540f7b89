"""`check` names a segment field that is unique to each item."""

from monitor.cli import main


def test_unique_field_is_named(tmp_path, capsys):
    rows = (f"{n},2026-03-02T10:00:00Z,0.{n % 10},u{n}@example.com,c{n % 7}\n" for n in range(300))
    (tmp_path / "p.csv").write_text("id,ts,score,email,country\n" + "".join(rows))
    (tmp_path / "l.csv").write_text("id,ts,label\n1,2026-03-02T11:00:00Z,1\n")
    (tmp_path / "m.toml").write_text('[models.m]\nsegments = ["email", "country"]')
    main(
        [
            "check",
            *(str(tmp_path / name) for name in ("p.csv", "l.csv")),
            "--config",
            str(tmp_path / "m.toml"),
        ]
    )
    output = " ".join(capsys.readouterr().out.split())
    assert "`email` is of no use as a segment" in output
    assert "`country` is of no use" not in output
