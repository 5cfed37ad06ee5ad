from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0025_calendar"),
    ]

    operations = [
        migrations.CreateModel(
            name="ClusterShape",
            fields=[
                ("minute", models.BigIntegerField(primary_key=True, serialize=False)),
                ("since", models.FloatField()),
                ("until", models.FloatField()),
                ("digest", models.CharField(max_length=32)),
                ("gpus", models.IntegerField()),
                ("simulated", models.BooleanField()),
                ("queues", models.JSONField()),
                ("nodes", models.BinaryField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ForeignPodRecord",
            fields=[
                ("uid", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("namespace", models.CharField(max_length=63)),
                ("gang", models.CharField(max_length=320)),
                ("name", models.CharField(max_length=253)),
                ("queue", models.CharField(max_length=63)),
                ("priority", models.IntegerField(null=True)),
                ("declared_pods", models.IntegerField()),
                ("suspended", models.BooleanField(default=False)),
                ("gpus", models.IntegerField()),
                ("cpu_milli", models.BigIntegerField()),
                ("memory_mib", models.BigIntegerField()),
                ("node_selector", models.JSONField()),
                ("node", models.CharField(max_length=253)),
                ("first_seen_at", models.FloatField()),
                ("queued_at", models.FloatField()),
                ("started_at", models.FloatField(null=True)),
                ("ended_at", models.FloatField(db_index=True, null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WhatIfRun",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("asked_by", models.CharField(max_length=150)),
                ("asked_at", models.FloatField()),
                ("question", models.JSONField()),
                ("state", models.CharField(default="Queued", max_length=12)),
                ("active", models.BooleanField(default=True, null=True, unique=True)),
                ("heard_at", models.FloatField()),
                ("progress", models.FloatField(default=0)),
                ("message", models.TextField(default="")),
                ("result", models.JSONField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="attemptrecord",
            name="queued_at",
            field=models.FloatField(null=True),
        ),
    ]
