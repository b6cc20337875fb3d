from repairer.batch.reply_cache import CachingClient, load_replies, save_replies
from repairer.llm.client import CallContext
from repairer.llm.protocol import text_block
from repairer.propose.model.conversation import CachedPrefix, Conversation
from repairer.record.log import Recorder
from repairer.settings.model import Settings
from repairer_sandboxes.cancel import Cancel
from tests.support.messages_server import MessagesServer


def test_replies_are_kept_by_request_draw_and_seed(tmp_path, monkeypatch):
    def ask(record, questions, seed=0):
        recorder = Recorder(tmp_path / record)
        client = CachingClient(Settings(seed=seed), recorder, load_replies(tmp_path / "replies"))
        cached_prefix = CachedPrefix("claude-opus-5-6", "system", [], "task", 2000)
        texts = [
            Conversation(client, CallContext(Cancel(), lambda: 60), cached_prefix, "draft")
            .send([text_block(question)])
            .text
            for question in questions
        ]
        recorder.close()
        save_replies(tmp_path / "replies", client.new)
        return texts, client.spent_usd(), recorder.state.cost_usd

    with MessagesServer(list("123456")) as server:
        for name, value in server.environ.items():
            monkeypatch.setenv(name, value)
        assert ask("first", "aa")[0] == ["1", "2"]
        assert ask("second", "baaa")[0] == ["3", "1", "2", "4"]
        assert ask("seeded", "a", seed=1)[0] == ["5"]
        texts, spent, recorded = ask("replayed", "ab")
    assert (texts, spent) == (["1", "3"], 0)
    assert recorded > 0
