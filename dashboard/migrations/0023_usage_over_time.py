from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0022_code"),
    ]

    operations = [
        migrations.CreateModel(
            name="CountedDay",
            fields=[
                ("day", models.DateField(primary_key=True, serialize=False)),
                ("zone", models.CharField(max_length=64)),
                ("since", models.FloatField()),
                ("until", models.FloatField()),
                ("simulated", models.BooleanField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("model", models.CharField(blank=True, max_length=63)),
                ("since", models.DateField(verbose_name="from")),
                ("amount", models.DecimalField(decimal_places=6, max_digits=13, verbose_name="price")),
                ("currency", models.CharField(max_length=3)),
                ("set_by", models.CharField(max_length=150)),
                ("set_at", models.DateTimeField(auto_now=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="UsageMinute",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("minute", models.BigIntegerField()),
                ("team", models.CharField(max_length=63)),
                ("queue", models.CharField(max_length=63)),
                ("person", models.CharField(max_length=150)),
                ("model", models.CharField(max_length=256)),
                ("held", models.FloatField()),
                ("waited", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WaitDay",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField()),
                ("team", models.CharField(max_length=63)),
                ("queue", models.CharField(max_length=63)),
                ("person", models.CharField(max_length=150)),
                ("model", models.CharField(max_length=256)),
                ("unit", models.CharField(max_length=10)),
                ("seconds", models.FloatField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveConstraint(
            model_name="usageday",
            name="usage_by_day",
        ),
        migrations.AddField(
            model_name="usageday",
            name="fraction",
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name="usageday",
            name="maintenance",
            field=models.FloatField(db_default=0),
        ),
        migrations.AddField(
            model_name="usageday",
            name="model",
            field=models.CharField(db_default="", max_length=256),
        ),
        migrations.AddField(
            model_name="usageday",
            name="person",
            field=models.CharField(db_default="", max_length=150),
        ),
        migrations.AddConstraint(
            model_name="usageday",
            constraint=models.UniqueConstraint(
                fields=("day", "team", "queue", "job", "unit", "person", "model", "fraction"), name="usage_by_account"
            ),
        ),
        migrations.AddConstraint(
            model_name="price",
            constraint=models.UniqueConstraint(fields=("model", "since"), name="price_by_model"),
        ),
        migrations.AddConstraint(
            model_name="usageminute",
            constraint=models.UniqueConstraint(
                fields=("minute", "team", "queue", "person", "model"), name="usage_by_minute"
            ),
        ),
        migrations.AddConstraint(
            model_name="waitday",
            constraint=models.UniqueConstraint(
                fields=("day", "team", "queue", "person", "model", "unit"), name="waits_by_day"
            ),
        ),
    ]
