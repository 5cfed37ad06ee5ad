"""A message as each service takes it. Users' text goes only into fields that the service does not read as markup."""

import html
import re
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate
from typing import Any
from urllib.parse import quote

from controllers.kube.clock import format_timestamp
from dashboard.models.notifications import AlertSeverity, JobEvent
from dashboard.notifications.events import ALERT, RESOLVED, TEST, Event
from dashboard.notifications.messages import TITLE_LENGTH, Message, plain

OPEN = "Open in gpucloud"
SLACK_SECTION_LENGTH = 3000
PAGERDUTY_SUMMARY_LENGTH = 250  # characters, so that it is within 1,024 bytes
_PAGERDUTY_SEVERITIES = ("info", "warning", "error", "critical")


def slack(message: Message) -> dict[str, Any]:
    def text(words: str, length: int = SLACK_SECTION_LENGTH) -> dict[str, Any]:
        return {"type": "plain_text", "text": _slack_escaped(words, length), "emoji": False}

    link = _slack_escaped(quote(message.link, safe=":/?=&%[]"))
    blocks: list[dict[str, Any]] = [
        {"type": "header", "text": text(message.title, TITLE_LENGTH)},
        *({"type": "section", "text": text(line)} for line in message.lines),
        {"type": "context", "elements": [{"type": "mrkdwn", "text": f"<{link}|{OPEN}>", "verbatim": True}]},
    ]
    # `text` is what a phone's notification shows.
    return {"text": _slack_escaped(message.title), "mrkdwn": False, "unfurl_links": False, "blocks": blocks}


def _slack_escaped(words: str, length: int = SLACK_SECTION_LENGTH) -> str:
    """Slack reads mentions and links between angle brackets. A cut must not leave half of an entity."""
    escaped = html.escape(words, quote=False)
    if len(escaped) <= length:
        return escaped
    return re.sub("&[a-z]*$", "", escaped[: length - 1]) + "…"


def teams(message: Message) -> dict[str, Any]:
    """An Adaptive Card, for a workflow's webhook. A TextBlock would be read as Markdown, and a TextRun is not."""

    def paragraph(words: str, **style: str) -> dict[str, Any]:
        return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": words, **style}]}

    card = {
        "type": "AdaptiveCard",
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "version": "1.4",
        "body": [paragraph(message.title, weight="Bolder", size="Medium"), *map(paragraph, message.lines)],
        "actions": [{"type": "Action.OpenUrl", "title": OPEN, "url": message.link}],
        "msteams": {"width": "Full"},
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}


def pagerduty(message: Message, routing_key: str) -> dict[str, Any]:
    """For the Events API v2, in which `dedup_key` makes a repeat harmless and ties a resolution to its alert."""
    event = message.single
    if event and event.kind == RESOLVED:
        return {"routing_key": routing_key, "event_action": "resolve", "dedup_key": event.resolves}
    summary = f"{message.title}: {event.cause}" if event and event.job else message.title
    payload = {
        "summary": plain(summary, PAGERDUTY_SUMMARY_LENGTH),
        "source": "gpucloud",
        "severity": max(map(_pagerduty_severity, message.events), key=_PAGERDUTY_SEVERITIES.index),
        "timestamp": format_timestamp(message.events[0].at),
        "custom_details": {"details": message.lines},
    }
    return {
        "routing_key": routing_key,
        "event_action": "trigger",
        "dedup_key": event.key if event else message.id,
        "payload": payload,
        "links": [{"href": message.link, "text": OPEN}],
    }


def _pagerduty_severity(event: Event) -> str:
    if event.kind == ALERT:
        return "critical" if event.severity == AlertSeverity.PAGE else "warning"
    if event.kind in (JobEvent.SUCCEEDED, JobEvent.CANCELLED, TEST):
        return "info"
    return "error" if event.kind in (JobEvent.FAILED, JobEvent.STALLED) else "warning"


def webhook(message: Message) -> dict[str, Any]:
    events = [message.describe(event) for event in message.events]
    return {"id": message.id, "title": message.title, "link": message.link, "events": events}


def email(message: Message, sender: str, recipient: str) -> EmailMessage:
    mail = EmailMessage(SMTP.clone(cte_type="7bit"))
    mail["From"] = sender
    mail["To"] = recipient
    # `=?` begins an encoded word, which would be decoded into any characters at all.
    mail["Subject"] = f"[gpucloud] {message.title}".replace("=?", "= ?")
    mail["Date"] = formatdate(message.events[-1].at, usegmt=True)
    mail["Message-ID"] = f"<{message.id}@{sender.rpartition('@')[2]}>"
    mail["Auto-Submitted"] = "auto-generated"  # so that nobody's absence notice answers it
    mail.set_content("\n\n".join([message.title, *message.lines, message.link]))
    return mail
