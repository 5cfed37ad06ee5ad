from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dashboard", "0019_device_login"),
    ]

    operations = [
        migrations.CreateModel(
            name="JobTemplate",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("namespace", models.CharField(max_length=63)),
                ("name", models.CharField(max_length=63)),
                ("description", models.CharField(blank=True, max_length=200)),
                ("manifest_json", models.TextField()),
                ("version", models.PositiveIntegerField(default=1)),
                ("saved_by", models.CharField(max_length=150)),
                ("saved_at", models.DateTimeField(auto_now=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("namespace", "name"), name="template_by_name")],
            },
        ),
    ]
