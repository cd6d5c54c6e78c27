from xml.etree import ElementTree

from bench.chart import draw


def test_names_stay_text_and_bars_follow_the_ratios():
    chart = ElementTree.fromstring(draw("A & B", [("<one>", 2.0, 4.0), ("two", 50.0, None)]))
    texts = [element.text for element in chart.findall("{*}text")]
    assert texts[0].endswith("A & B")
    assert texts[2:] == ["<one>", "2.0x", "two", "50.0x"]
    bars = [path.get("d") for path in chart.findall("{*}path") if "H" in path.get("d")]
    assert [bar.partition("H")[2] for bar in bars] == ["254", "670"]
